"""The maths of back-propagation, as pure functions on an Array API namespace `xp`.

Samples are columns here, and every array leads with an axis of networks: a layer's output has
shape (networks, units, samples), and the weights are one flat vector a network.
"""
