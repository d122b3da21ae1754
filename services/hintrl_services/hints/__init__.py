"""The hint service: a versioned store of screened hints."""
