/* Shares the statics before any library's constructor can start a thread or register a fork handler. Only an
 * executable may have this section, so it is a member of libshmem.a that `-u oneside_preinit` asks for. */
void oneside_share_statics(int argc, char **argv, char **envp);

__attribute__((section(".preinit_array"), used)) void (*oneside_preinit)(int, char **, char **) =
    oneside_share_statics;
