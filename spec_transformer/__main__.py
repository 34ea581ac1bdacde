"""`python -m spec_transformer` is the `spec-transformer` command."""

from .cli import main

raise SystemExit(main())
