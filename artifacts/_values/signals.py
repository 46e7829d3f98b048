"""What a death by each signal usually means."""

_NATIVE_CRASH = "Native code crashed: an extension, a library or a driver."
MEANINGS = {
    "SIGSEGV": _NATIVE_CRASH,
    "SIGFPE": _NATIVE_CRASH,
    "SIGILL": "Native code used an instruction that this CPU lacks, or reached a trap.",
    "SIGBUS": "A mapped file or shared memory gave out; /dev/shm may be too small.",
    "SIGABRT": "The process aborted; native code usually says why at the end of the output.",
    "SIGTERM": "It was told to stop, as by `kill`, a scheduler's time limit or pre-emption.",
    "SIGHUP": "Its terminal or session was closed.",
    "SIGXCPU": "It used up its limit of CPU time.",
}
