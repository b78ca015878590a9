"""What users define and get back: resources, their context, and reports."""
