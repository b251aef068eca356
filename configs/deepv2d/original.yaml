# The base preset for the original program's YAML files. It is empty because that program's
# defaults are also the stages' defaults.
