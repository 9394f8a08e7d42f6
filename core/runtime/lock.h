/* The one lock over the runtime's shared lists. It is held briefly, and survives fork. */
#ifndef SF_LOCK_H
#define SF_LOCK_H

void runtime_lock(void);
void runtime_unlock(void);

#endif
