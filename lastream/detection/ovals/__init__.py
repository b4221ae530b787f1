"""Finds the parts that are no crisp circles: oval, ragged, dim, touching or seen obliquely.

A clean oval is found by its edges alone. Those that travel teach a model of the part, and then weak edges suffice for
whatever looks like it. docs/detector.md describes the method.
"""
