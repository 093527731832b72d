"""The analyst's commands, the study file, the report and the examples."""
