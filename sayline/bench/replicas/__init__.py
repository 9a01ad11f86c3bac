"""`sayline bench replicas`: calls whose back ends are killed in turn."""
