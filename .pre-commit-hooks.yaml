- id: rlmodule-migrate
  name: no code for RLlib's old API stack
  description: Fails if migrate would change a file, or finds a step left for a person.
  language: python
  entry: rlmodule-migrate --check
  # A config and its model may be in different files, so the whole folder is read.
  args: [.]
  pass_filenames: false
  files: \.(py|ipynb|ya?ml|json)$
