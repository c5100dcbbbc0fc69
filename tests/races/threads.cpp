// The threads and locks of C++ order accesses too. Without an argument, the lock is given up too soon.
#include <shmem.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace grid {
long total;

void publish(const std::vector<long> &values, int pe)
{
    shmem_long_put(&total, values.data(), 1, pe);
}
}

// Whichever thread comes first makes it, and the others may then send it.
static const long *table()
{
    static const std::vector<long> values(4, 7);
    return values.data();
}

int main(int argc, char **)
{
    int provided;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    int next = (shmem_my_pe() + 1) % shmem_n_pes(), turn = 0;
    std::mutex mutex;
    std::condition_variable changed;
    shmem_long_p(&grid::total, 0, next);
    shmem_quiet();
    std::vector<std::thread> threads;
    for (int i = 2; i >= 0; i--) {
        threads.emplace_back([&, i] {
            static long copies[3];
            shmem_long_put(&copies[i], table(), 1, next);
            std::vector<long> buffer(4, i);
            std::unique_lock<std::mutex> lock(mutex);
            changed.wait(lock, [&] { return turn == i; });
            turn++;
            changed.notify_all();
            if (argc == 1) lock.unlock();
            grid::publish(buffer, next);
            shmem_quiet();
        });
    }
    for (std::thread &thread : threads) thread.join();
    shmem_barrier_all();
    bool is_wrong = argc > 1 && grid::total != 2;
    shmem_finalize();
    return is_wrong;
}
