target_sources(lockstep PRIVATE builtins.cpp lexer.cpp operators.cpp parser.cpp printing.cpp renderer.cpp strings.cpp
               value.cpp)
