models:
  - name: issues  # a loaded table is tested like any other
    columns:
      - name: state
        data_tests:
          - accepted_values: {values: [open, closed]}
  - name: stg_issues
    description: The columns of an issue that the mart uses.
  - name: stg_issue_labels
    description: One row for each label of each issue.
  - name: issue_facts
    description: One row for each issue, with its labels counted and the time that it took to close.
    columns:
      - name: issue_id
        data_tests:
          - unique
          - not_null
          - relationships: {to: ref('stg_issues'), field: issue_id}
      - name: hours_to_close
        description: Whole hours from opening to closing. Null while the issue is open.
