target_sources(lockstep PRIVATE array.cpp array_dataset.cpp batch_plan.cpp classes.cpp concatenation.cpp
               custom_dataset.cpp dataset.cpp elements.cpp eval_split.cpp file_lists.cpp growing_bytes.cpp idx.cpp labels.cpp
               normalization.cpp npy.cpp open_dataset.cpp shards.cpp source_files.cpp splits.cpp
               synthetic.cpp libsvm/libsvm_dataset.cpp libsvm/parser.cpp tfrecord/example.cpp
               tfrecord/record_file.cpp tfrecord/rows.cpp tfrecord/tfrecord_dataset.cpp words.cpp)
target_sources(lockstep PRIVATE table/cells.cpp table/column_choice.cpp table/column_kinds.cpp table/column_reader.cpp
               table/dates.cpp table/id_columns.cpp table/parsed_table.cpp table/spellings.cpp
               table/survey.cpp table/table_dataset.cpp table/table_notes.cpp
               table/table_options.cpp table/table_parser.cpp table/csv/csv_file.cpp table/csv/dialect.cpp
               table/csv/records.cpp)
target_sources(lockstep PRIVATE image/augmentation.cpp image/decoder_pool.cpp image/image_check.cpp
               image/image_dataset.cpp image/image_files.cpp image/resampling.cpp image/shaped_dataset.cpp)
target_sources(lockstep PRIVATE text/documents.cpp text/encoder.cpp text/encoder_pool.cpp text/json_lines.cpp
               text/merges.cpp text/pattern.cpp text/text_dataset.cpp text/text_reader.cpp
               text/token_files.cpp text/tokenizer.cpp text/tokenizer_file.cpp)
target_sources(lockstep PRIVATE chat/chat_format.cpp chat/conversation_dataset.cpp chat/layouts.cpp)

if(LOCKSTEP_HAS_IMAGES)
  target_sources(lockstep PRIVATE image/codecs/bmp.cpp image/codecs/decoders.cpp image/codecs/gif.cpp
                 image/codecs/jpeg.cpp image/codecs/png.cpp image/codecs/webp.cpp)
  target_link_libraries(lockstep-internals INTERFACE PkgConfig::IMAGE_DECODERS GIF::GIF)
else()
  target_sources(lockstep PRIVATE image/codecs/no_decoders.cpp)
endif()

if(parquet_libraries)
  target_sources(lockstep PRIVATE table/parquet/parquet_file.cpp)
  target_include_directories(lockstep SYSTEM PRIVATE ${PARQUET_INCLUDE_DIR})
  target_link_libraries(lockstep PRIVATE ${parquet_libraries})
else()
  target_sources(lockstep PRIVATE table/parquet/no_parquet.cpp)
endif()
