"""Which column of a table holds what. The names that vendors use are in configs/vendors.yaml."""
