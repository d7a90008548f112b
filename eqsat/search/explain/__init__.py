"""Why a result equals its input. Nothing here runs until a certificate or a sequence is asked for.

``prove`` replays an e-graph's history into a ``Closure``, which knows why its terms are equal. A
certificate is a slice of those reasons, and a rewrite sequence is a walk along them.
"""
