"""The scales on which networks see outcomes and features, for users' tables and benchmarks alike."""
