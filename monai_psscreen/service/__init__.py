"""The clinic service: photos come in, results go out, and one record holds both. See docs/service.md."""
