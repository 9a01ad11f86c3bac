"""HTTP plumbing that all routes share: bodies, errors, OpenAPI and the static page."""
