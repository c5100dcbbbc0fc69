/* oshcc links this into a program that checks for leaks. It says what lsan.supp does, unless the program has its own. */

const char *__lsan_default_suppressions(void);

__attribute__((weak)) const char *__lsan_default_suppressions(void)
{
    return "leak:libfabric.so\n";
}

const char *__lsan_default_options(void);

__attribute__((weak)) const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}
