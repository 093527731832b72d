"""How one network is trained with Lightning: batches, optimiser, callbacks, devices and seeds."""
