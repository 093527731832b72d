"""The history encoder and the generative backbones."""
