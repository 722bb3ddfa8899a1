select
    id as customer_id,
    business as customer_name,
    lower(email) as email,
    district,
    joined_on
from {{ ref('customers') }}
