-- Each run builds one window. An edited issue moves to a later one, and the key removes its earlier row.
{{ config(materialized='incremental', partition_by='updated_at', unique_key='issue_id') }}

select
    issues.issue_id,
    issues.author,
    issues.state,
    issues.comments,
    issues.updated_at,
    cast(floor(extract(epoch from issues.closed_at - issues.created_at) / 3600) as bigint) as hours_to_close,
    count(labels.label) as labels,
    count(*) filter (where labels.label = 'bug') > 0 as is_bug
from stg_issues as issues
left join stg_issue_labels as labels on labels.issue_id = issues.issue_id
where {{ in_window('issues.updated_at') }}
group by 1, 2, 3, 4, 5, 6
