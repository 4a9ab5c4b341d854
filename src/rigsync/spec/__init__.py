"""What users write and what rigsync stores: rig file, episode record, vocabularies, errors."""
