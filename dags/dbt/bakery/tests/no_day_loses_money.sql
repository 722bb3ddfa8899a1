select order_date from {{ ref('daily_sales') }} where margin < 0
