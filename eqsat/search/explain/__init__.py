"""Why a result equals its input. A report asks for this when it names the rules that were used.

``prove`` replays an e-graph's history into a ``Closure``, which knows why its terms are equal. A
certificate is a slice of those reasons, and a rewrite sequence is a walk along them.
"""
