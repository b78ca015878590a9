{% test whole_number(model, column_name) %}
  {{ config(severity='warn') }}
  select * from {{ model }} where {{ column_name }} <> floor({{ column_name }})
{% endtest %}
