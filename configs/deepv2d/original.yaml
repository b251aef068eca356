# The original program's defaults, which are the stages' own. Its YAML files start from here.
