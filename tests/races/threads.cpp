// The threads and locks of C++ order accesses too. Without an argument, the lock is given up too soon.
#include <shmem.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace grid {
long total;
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
            std::vector<long> buffer(4, i);
            std::unique_lock<std::mutex> lock(mutex);
            changed.wait(lock, [&] { return turn == i; });
            turn++;
            changed.notify_all();
            if (argc == 1) lock.unlock();
            shmem_long_put(&grid::total, buffer.data(), 1, next);
            shmem_quiet();
        });
    }
    for (std::thread &thread : threads) thread.join();
    shmem_barrier_all();
    bool is_wrong = argc > 1 && grid::total != 2;
    shmem_finalize();
    return is_wrong;
}
