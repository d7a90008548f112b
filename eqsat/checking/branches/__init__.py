"""Making sure that a comparison has seen every branch of both programs.

A clip at 1e4 does nothing on ordinary inputs, so agreeing on those says nothing about it.

``decisions`` lists the ops that have branches, without those that ``ranges`` shows no input can
take. ``watch`` notes which ones a run takes, and ``coverage`` which are still owed. ``steering``
draws inputs that take them, at the numbers that ``thresholds`` finds.
"""
