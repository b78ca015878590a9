select
    id as issue_id,
    number,
    title,
    state,
    user__login as author,
    comments,
    created_at,
    updated_at,
    closed_at
from issues
