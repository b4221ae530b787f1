"""The detectors of Cuevas et al., "Circle detection on images using Learning Automata": its own, and others.

Sections and equations in this package are that paper's. docs/paper.md says how its gaps were filled.
"""
