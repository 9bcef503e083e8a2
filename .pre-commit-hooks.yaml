- id: rlmodule-migrate
  name: no code for RLlib's old API stack
  description: Fails if migrate would change a tracked file, or finds a step left for a person.
  language: python
  # See build_backend.py. Without this, the hook's environment gets Ray and torch.
  additional_dependencies: ["--config-settings=rewriting-only=1"]
  entry: rlmodule-migrate --check --tracked
  # A config and its model may be in different files, so the whole folder is read.
  args: [.]
  pass_filenames: false
  files: \.(py|ipynb|ya?ml|json|toml|cfg|txt|in)$
