"""Facts about legacy classes, and the plan of what to change."""
