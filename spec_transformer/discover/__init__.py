"""From words to a subject: load, build, profile."""
