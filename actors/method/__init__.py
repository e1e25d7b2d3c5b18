"""The method: what one clip is asked, and what is made of the replies.

``planning`` checks a run's settings and gives a ``Plan``. A strategy then drives a ``Clip``, which reaches
the model and the journal only through ``contracts.calls.Calls``.
"""
