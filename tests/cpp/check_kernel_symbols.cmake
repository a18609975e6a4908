# Fails if one of OBJECTS, built for a wide instruction set, exports a function from outside the namespaces
# of ISAS. The linker keeps one copy of an inline function, and baseline callers might get that one.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECTS}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] _Z[^\n]*" functions "${symbols}")
list(JOIN ISAS "|" namespaces)
list(FILTER functions EXCLUDE REGEX "7marquet3cpu[0-9]+(${namespaces})")
if(functions)
  list(JOIN functions "\n" listed)
  message(FATAL_ERROR "Built with wide instructions, but shared with baseline code:\n${listed}")
endif()
