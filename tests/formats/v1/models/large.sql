select id, day, shop, amount from sales where amount >= 30
