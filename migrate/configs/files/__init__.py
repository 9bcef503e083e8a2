"""YAML and JSON files that hold RLlib configs."""
