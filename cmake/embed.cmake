# usage: cmake -DFILES=LIST -DOUTPUT=FILE.c -P embed.cmake
# Writes the table `page_assets`, which holds the text of each file.
set(arrays "")
set(rows "")
foreach(path ${FILES})
  get_filename_component(name ${path} NAME)
  string(MAKE_C_IDENTIFIER "asset_${name}" symbol)
  file(READ ${path} digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
  string(APPEND arrays "static const unsigned char ${symbol}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${name}\", (const char *)${symbol}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"render/page.h\"\n\n${arrays}\n"
                     "const struct page_asset page_assets[] = {\n${rows}    {0},\n};\n")
