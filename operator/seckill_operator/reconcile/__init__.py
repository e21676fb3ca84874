"""Making the cluster and the sale follow each resource."""
