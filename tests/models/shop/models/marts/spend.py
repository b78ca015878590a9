def model(dbt, session):
    dbt.config(materialized="table")
    orders = dbt.ref("orders").df()
    return orders.groupby("customer_id", as_index=False).agg(orders=("order_id", "count"))
