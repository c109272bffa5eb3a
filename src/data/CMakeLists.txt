target_sources(lockstep PRIVATE array.cpp array_dataset.cpp batch_plan.cpp dataset.cpp elements.cpp idx.cpp labels.cpp
                                normalization.cpp npy.cpp concatenation.cpp shards.cpp source_files.cpp synthetic.cpp)
foreach(name example record_file rows tfrecord_dataset)
  target_sources(lockstep PRIVATE tfrecord/${name}.cpp)
endforeach()
target_sources(lockstep PRIVATE libsvm/libsvm_dataset.cpp libsvm/parser.cpp)
foreach(name cells column_choice dialect parsed_table records table_dataset)
  target_sources(lockstep PRIVATE table/${name}.cpp)
endforeach()
