select issues.id as issue_id, lower(labels.name) as label
from issues__labels as labels
join issues on issues._al_id = labels._al_parent_id
