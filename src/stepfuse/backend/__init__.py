"""From graph text to a native call: the C library, the C compiler, the cache and programs."""
