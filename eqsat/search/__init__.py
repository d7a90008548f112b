"""Saturation and extraction. Rules and a cost model are arguments; this layer picks none."""
