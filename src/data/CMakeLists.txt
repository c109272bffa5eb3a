target_sources(lockstep PRIVATE array.cpp array_dataset.cpp batch_plan.cpp dataset.cpp elements.cpp idx.cpp labels.cpp
                                normalization.cpp npy.cpp synthetic.cpp)
