"""TensorFlow 1 sessions.

The user's graph is never changed, since it may be saved or finalized. A hot `Session.run` is copied
into a function, which runs natively on mirrors of the session's variables.
"""
