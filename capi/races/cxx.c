/* What libstdc++ does out of line, where nothing is instrumented. The rest of its threads and locks are in headers. */
#include "detector.h"

#include <pthread.h>

/* std::thread::_M_start_thread(unique_ptr<_State>, void (*)()) */
WRAP(void, _ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE,
     (void *thread, void *state, void (*depend)(void)))
{
    threads_begin();
    release(SPAWN);
    __real__ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE(thread, state, depend);
}

/* std::thread::join(). A thread is its id. */
WRAP(void, _ZNSt6thread4joinEv, (pthread_t * thread))
{
    pthread_t id = *thread;
    __real__ZNSt6thread4joinEv(thread);
    acquire((uintptr_t)id);
}

/* std::condition_variable::wait(unique_lock<mutex> &). A lock begins with the address of its mutex. */
WRAP(void, _ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE, (void *condition, uintptr_t *lock))
{
    release(*lock);
    __real__ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE(condition, lock);
    acquire(*lock);
}
