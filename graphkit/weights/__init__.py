"""Reading stored variables, whoever wrote them and however their path is spelled."""
