snapshots:
  - name: customer_history
    relation: ref('stg_customers')
    config:
      schema: history
      unique_key: customer_id
      strategy: check
      check_cols: [country]
      hard_deletes: invalidate
      snapshot_meta_column_names: {dbt_valid_to: ended_at}
