cimport cython

@cython.final
cdef class Field:
    cdef readonly object array
    cdef char* _data
    cdef Py_ssize_t _rows, _items, _row_bytes, _item_bytes, _row_size, _width
    cdef int _type
    cdef bint _holds_floats, _holds_doubles, _holds_longs

    cdef inline unsigned char* bytes_at(self, Py_ssize_t row) except NULL:
        if <size_t>row >= <size_t>self._rows:
            raise IndexError("no such row")
        return <unsigned char*>self._data + row * self._row_bytes

    cdef inline unsigned char* _typed(self, Py_ssize_t row, bint fits) except NULL:
        if not fits:
            raise TypeError("the field has another dtype")
        return self.bytes_at(row)

    cdef inline float* floats_at(self, Py_ssize_t row) except NULL:
        return <float*>self._typed(row, self._holds_floats)

    cdef inline double* doubles_at(self, Py_ssize_t row) except NULL:
        return <double*>self._typed(row, self._holds_doubles)

    cdef inline long long* longs_at(self, Py_ssize_t row) except NULL:
        return <long long*>self._typed(row, self._holds_longs)

    cdef char* _item_at(self, Py_ssize_t row, Py_ssize_t item) except NULL
    cdef object _copy(self, char* data, int axis, Py_ssize_t size)
    cdef long long _integer(self, Py_ssize_t row, Py_ssize_t place) except? -1

    cdef inline long long integer(self, Py_ssize_t row, Py_ssize_t place) except? -1:
        if self._holds_longs and <size_t>place < <size_t>self._row_size:
            return (<long long*>self.bytes_at(row))[place]
        return self._integer(row, place)

    cpdef bint is_blank(self, Py_ssize_t item) except -1
    cpdef object item(self, Py_ssize_t row, Py_ssize_t item)
    cpdef object row(self, Py_ssize_t row)
    cpdef Py_ssize_t copy_into(self, Py_ssize_t row, bytearray target, Py_ssize_t offset) except -1
    cpdef unsigned long long digest(self, Py_ssize_t row, unsigned long long earlier) except? 0
    cpdef bint put(self, Py_ssize_t row, object value) except -1
    cpdef bint put_item(self, Py_ssize_t row, Py_ssize_t item, object value) except -1
    cpdef bint put_rows(self, object values) except -1
    cpdef fill(self, Py_ssize_t row, int byte)
    cpdef clear_rows(self, Py_ssize_t row, Py_ssize_t count)
    cpdef clear_item(self, Py_ssize_t row, Py_ssize_t item)
    cpdef fill_items(self, object items, Py_ssize_t count, object value)
    cpdef copy_row(self, Py_ssize_t row, Field source, Py_ssize_t source_row)
    cpdef copy_rows(self, Py_ssize_t row, Field source, Py_ssize_t source_row, Py_ssize_t count)
    cpdef object lend_item(self, Py_ssize_t row, Py_ssize_t item)

@cython.final
cdef class Flat:
    @staticmethod
    cdef unsigned char* u8(object array) except NULL
    @staticmethod
    cdef long long* i64(object array) except NULL
    @staticmethod
    cdef float* f32(object array) except NULL
    @staticmethod
    cdef double* f64(object array) except NULL

cpdef object new_longs(Py_ssize_t count)
cpdef find_runs(object rows)
cpdef list take_rows(list fields, object rows)
cpdef copy_rows(list targets, object places, list sources, object rows)
cpdef copy_run(list targets, Py_ssize_t place, list sources, Py_ssize_t row, Py_ssize_t count)
cpdef put_away(list columns, tuple at, list arrays)
cpdef bint is_run(object rows) except -1
cpdef build(type kind, tuple values)
cpdef tuple values_of(named)
cpdef digest_rows(list fields, object rows, object totals)
