"""Saved models: versioned JSON and safetensors, with no pickle and no patient rows or ids."""
