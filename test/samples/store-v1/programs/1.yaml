schema: 1
id: sample
version: 1
sites:
  lab:
